package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSecretsReachNoFormOfTheReport(t *testing.T) {
	const secret = "s3cr3t-Zq81xKp0Lm"
	cases(t, map[string]string{
		"a variable":         `echo "got $API_TOKEN"; subject nap`,
		"a child's variable": `echo "got SECRET"; DB_PASSWORD=SECRET subject nap; :`,
		"a masked value":     `echo ::add-mask::SECRET; echo "got SECRET"; subject nap`,
		"a flag":             `sh -c 'subject nap; :' - --password SECRET; :`,
		"a URL":              `sh -c 'subject nap; :' https://ci:SECRET@example.invalid/; :`,
	}, func(t *testing.T, script string) {
		env := []string{"GITHUB_ACTIONS=true", "GITHUB_STEP_SUMMARY=summary"}
		if strings.Contains(script, "API_TOKEN") {
			env = append(env, "API_TOKEN="+secret)
		}
		j := newJob(t, "hangwatch $SOON --json r --html page --junit xml sh ./script", env...)
		j.write("script", strings.ReplaceAll(script, "SECRET", secret)).start().ends(124)
		assert.Contains(t, j.read("r"), "[redacted]")
		for _, name := range []string{"stderr", "r", "page", "xml", "summary"} {
			assert.NotContains(t, j.read(name), secret, name)
		}
	})
}
