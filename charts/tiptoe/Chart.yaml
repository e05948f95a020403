apiVersion: v2
name: tiptoe
description: PostgreSQL backups on Kubernetes that the database does not notice
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
