// Package chart embeds the parts of the Helm chart that are plain YAML, so that the lab installs what users do.
package chart

import "embed"

// Manifests holds the CRDs, the guards, the empty webhook configurations and each role's rights,
// as they are with the chart's default values.
//
//go:embed generated/*.yaml files/*-guards.yaml files/webhooks.yaml files/roles/*.yaml
var Manifests embed.FS
