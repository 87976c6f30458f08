// Package chart holds Sublet's Helm chart, which also works alone. It imports no other Sublet package.
package chart

import "embed"

// Files are the chart's.
//
//go:embed Chart.yaml values.yaml values.schema.json files templates/*
var Files embed.FS
