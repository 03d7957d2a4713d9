//go:build !(linux && cgo && (amd64 || arm64))

package cshim

func borrowAlarm() bool { return false }

func returnAlarm() {}
