{{ .Files.Get "files/field-guards.yaml" }}
