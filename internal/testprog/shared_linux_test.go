package testprog

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMain(m *testing.M) { Main(m) }

func TestStrictDropsRights(t *testing.T) {
	status := Run(t, Strict(t), "cat", "/proc/self/status")
	assert.Contains(t, status, "NoNewPrivs:\t1")
	assert.Contains(t, status, "Seccomp:\t2")
	assert.NotContains(t, status, "Uid:\t0\t")
}

func TestAnyUserMayRunHangwatch(t *testing.T) {
	assert.Contains(t, Run(t, Strict(t), Hangwatch(t), "--version"), "hangwatch")
}
