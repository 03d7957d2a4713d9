package source

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/report"
)

func TestCatchTestIsNamedFromItsSource(t *testing.T) {
	path := filepath.Join(t.TempDir(), "suite.cpp")
	require.NoError(t, os.WriteFile(path, []byte("TEST_CASE(\"first\") {}\r\nTEST_CASE(\r\n  \"the \\\"second\\\"\", \"[gpu]\") {\r\n  log(\"x\");\r\n  wait();\r\n}\r\n"), 0o644))
	assert.Equal(t, `the "second"`, catchTest(0, []report.Frame{{Function: "C_A_T_C_H_T_E_S_T_2", File: path, Line: 5}}))
}
