package redact

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/report"
)

const token = "s3cr3t-Zq81xKp0Lm"

func TestSecretsKnownByTheirPlace(t *testing.T) {
	for _, form := range []string{
		"git clone https://ci:%@example.invalid/repo",
		"git clone https://%@example.invalid/repo",
		"redis://:%@cache:6379",
		"GET https://example.invalid/a?x=1&sig=%&y=2",
		"https://example.invalid/a?X-Amz-Signature=%",
		"login --password=% --verbose",
		"login --verbose --api-key % host",
		"login --token '%'",
		"java -Ddb.password=% Main",
		"+ export HF_TOKEN=%",
		"env A=1 PGPASSWORD=% psql",
		"Server=db;Password=%;Port=1",
		`connect(password="%")`,
		`API_KEY = "%"`,
		`{"user": "me", "access_token": "%"}`,
		`{'Authorization': '%'}`,
		`curl -H "Authorization: Bearer %" host`,
		"> Cookie: %",
		"X-Api-Key: %",
		"PRIVATE-TOKEN: %",
		"password: %",
		"sent Bearer % twice",
		"curl -s -u me:% host",
		"::add-mask::%",
	} {
		redacted := new(Redactor).Text(strings.ReplaceAll(form, "%", token))
		assert.Equal(t, strings.ReplaceAll(form, "%", Mark), redacted)
		assert.Equal(t, redacted, new(Redactor).Text(redacted), "a second pass")
	}
}

func TestOrdinaryTextStays(t *testing.T) {
	var r Redactor
	r.AddEnviron([]string{
		"PWD=/home/ci/project", "OLDPWD=/home/ci/other", "TOKENIZERS_PARALLELISM=false", "MAX_TOKEN=4096", "USE_AUTH=true",
		"SSH_AUTH_SOCK=/tmp/agent.1", "TOKEN_FILE=/run/token", "GIT_AUTHOR_NAME=Builder", "DB_PASSWORD=test",
	})
	for _, text := range []string{
		"/home/ci/project /home/ci/other false 4096 true /tmp/agent.1 /run/token Builder",
		"--- PASS: TestToken (0.00s)",
		"test_bad_token: FAILED in pytest",
		"unexpected token: }",
		"KeyError: 'name'",
		"sorted(items, key=len)",
		"token = next(stream)",
		"serve --max-tokens 100 --token-file /run/token --no-auth host",
		"ssh://git@example.invalid:22/repo http://localhost:8080/a@b",
		`login --password "$PASSWORD"`,
		"Password: ",
		"ns::auth_token::refresh()",
	} {
		assert.Equal(t, text, r.Text(text))
	}
}

func TestSecretsKnownByTheirValue(t *testing.T) {
	var r Redactor
	r.AddEnviron([]string{
		"API_TOKEN=" + token, "DATABASE_URL=postgres://app:hunter2@db/app", "SSH_PRIVATE_KEY=first line of it\nsecond line of it", `MYSQL_PWD=a"b c&d`,
	})
	for text, want := range map[string]string{
		"a" + token + token + "b":        "a[redacted]b",
		"tried hunter2, not hunter22":    "tried [redacted], not hunter22",
		"> second line of it":            "> [redacted]",
		`a"b c&d "a\"b c&d" a%22b+c%26d`: `[redacted] "[redacted]" [redacted]`,
		"'" + token[:10] + "…'":          "'[redacted]…'",
		"name " + token[:15]:             "name [redacted]",
		"…" + token[4:] + " and on":      "…[redacted] and on",
		token[:10] + " goes another way": token[:10] + " goes another way",
	} {
		assert.Equal(t, want, r.Text(text))
	}
}

func TestReport(t *testing.T) {
	command := []string{"deploy", "--password", "two words (and more)", "KEYSTORE_PASS=a;b,cdef"}
	frames := []report.Frame{{Function: "python", Language: "python", Source: `login("` + token + `")`}}
	rep := &report.Report{
		Command: command,
		Verdict: &report.Verdict{Kind: report.Blocked, Notes: []string{"it printed " + token}, Chain: []report.Link{{Object: token}}},
		Processes: []report.Process{{
			Argv: []string{"curl", "-u", "me:pa55word"}, UnflushedOutput: token,
			Threads: []report.Thread{{
				Name: token[:15], Frames: frames, Wait: &report.Wait{Object: "/tmp/" + token},
				Locals: []report.Local{{Name: "api_key", Value: "'unseen'"}, {Name: "token", Value: "None"}, {Name: "x", Value: token}},
			}},
		}},
		OutputTail: []report.Line{{Text: "got two words (and more), pa55word"}},
		GPU:        &report.GPU{Env: map[string]string{"NCCL_DEBUG_FILE": token}},
		Runs:       []report.Run{{Report: &report.Report{OnHang: &report.Hook{Output: []string{token}}}}},
	}
	var r Redactor
	r.AddEnviron([]string{"A_TOKEN=" + token, "B_TOKEN=python", "C_TOKEN=blocked"})
	r.Report(rep)

	var text bytes.Buffer
	require.NoError(t, rep.WriteJSON(&text))
	for _, secret := range []string{token[:8], "two words", "pa55word", "unseen", "cdef"} {
		assert.NotContains(t, text.String(), secret)
	}
	assert.Equal(t, []string{"deploy", "--password", Mark, "KEYSTORE_PASS=" + Mark}, rep.Command)
	assert.Equal(t, "two words (and more)", command[2], "the caller's slice")
	assert.Equal(t, report.Blocked, rep.Verdict.Kind)
	assert.Equal(t, report.Frame{Function: "python", Language: "python", Source: `login("[redacted]")`}, frames[0])
	assert.Equal(t, "None", rep.Processes[0].Threads[0].Locals[1].Value)
}

func TestABugHidesItsTextAndSparesNoOther(t *testing.T) {
	defer func(sound []place) { places = sound }(places)
	places = append(slices.Clone(places), place{hint: "trigger"}) // with no pattern
	rep := &report.Report{Command: []string{"trigger " + token}, OutputTail: []report.Line{{Text: "a trigger"}, {Text: "--password=" + token}}}
	new(Redactor).Report(rep)
	assert.Equal(t, []string{Mark}, rep.Command)
	assert.Equal(t, []report.Line{{Text: Mark}, {Text: "--password=" + Mark}}, rep.OutputTail)
}
