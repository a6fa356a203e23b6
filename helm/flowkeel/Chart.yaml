apiVersion: v2
name: flowkeel
description: A durable workflow engine that runs exactly the declared graph and undoes what a failure leaves behind.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0" # gRPC probes
keywords: [workflow, saga, durable-execution]
