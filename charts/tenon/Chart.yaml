apiVersion: v2
name: tenon
description: Launches and removes AWS GPU nodes, serving Karpenter's API
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [autoscaler, aws, dra, gpu, karpenter]
