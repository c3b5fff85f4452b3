apiVersion: v2
name: narthex
description: Decides where a shared cluster's pods run, and in which sandbox
type: application
version: 0.1.0
appVersion: dev
kubeVersion: ">=1.30.0-0"
