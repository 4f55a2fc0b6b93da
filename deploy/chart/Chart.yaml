apiVersion: v2
name: vacate
description: Eviction coordination for fleets of Kubernetes clusters
type: application
version: 0.1.0
appVersion: 0.1.0
