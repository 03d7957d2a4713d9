//go:build linux && !amd64 && !arm64

package procpoll

var syscallNames []string
