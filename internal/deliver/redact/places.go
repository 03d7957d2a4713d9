package redact

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// A place is a way in which text presents a credential.
type place struct {
	// hint is in every text that matches, and spares most texts the pattern.
	hint string
	// pattern has the secret in its group "secret"; several may have that name.
	pattern func() *regexp.Regexp
	// isSecret judges the pattern's group "name"; nil means that it has none.
	isSecret func(name string) bool
}

// lazily keeps the patterns out of the start-up of a run that passes.
func lazily(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

const quotedSecret = `"(?P<secret>[^"\n]+)|'(?P<secret>[^'\n]+)`

var places = []place{
	{"://", lazily(`://[^\s/:@"']*:(?P<secret>[^\s/"']+)@`), nil},
	{"://", lazily(`://(?P<secret>[^\s/:@"']{16,})(?::[^\s/@]*)?@`), nil}, // a token as the user
	{"?", lazily(`[?&](?P<name>[\w.-]+)=(?P<secret>[^\s&"'#]+)`), isSecretParameter},
	{"-", lazily(`(?:^|[\s"'])--?(?P<name>[\w.-]+)=(?:` + quotedSecret + `|(?P<secret>[^\s"']+))`), isSecretName},
	{"--", lazily(`(?:^|[\s"'])--(?P<name>[\w.-]+) +(?:` + quotedSecret + `|(?P<secret>[^\s"'-][^\s"']*))`), isSecretName},
	{"=", lazily(`(?P<name>[\w.-]+)=(?:` + quotedSecret + `|(?P<secret>[^\s"'&;,()=]+=*))`), isSecretName},
	{" = ", lazily(`(?P<name>\w+) = (?:` + quotedSecret + `)`), isSecretName},
	{":", lazily(`["'](?P<name>[\w.-]+)["']: ?(?:` + quotedSecret + `)`), isSecretField},
	{":", lazily(`(?i)\b(?:authorization|cookie): *(?:(?:bearer|basic|token) +)?(?P<secret>[^"'\n]*[^"'\s])`), nil},
	{":", lazily(`(?P<name>\w+(?:[-_]\w+)+|(?i:password)): *(?P<secret>[^\s"':]+)`), isSecretHeader},
	{"earer ", lazily(`[Bb]earer (?P<secret>[\w.~+/=-]{12,})`), nil},
	{"curl", lazily(`\s(?:-u|--user)[ =]?["']?[^\s:]+:(?P<secret>[^\s"']+)`), nil},
	{"::add-mask::", lazily(`::add-mask::(?P<secret>[^\s"'$][^\n"']*)`), nil},
}

// credentials finds the secrets that their place in text gives away.
func credentials(text string) []span {
	var found []span
	for _, p := range places {
		if strings.Contains(text, p.hint) {
			found = append(found, p.find(text)...)
		}
	}
	return found
}

func (p place) find(text string) []span {
	var found []span
	groups := p.pattern().SubexpNames()
	for _, match := range p.pattern().FindAllStringSubmatchIndex(text, -1) {
		var name string
		var secret span
		for i, group := range groups {
			switch s := (span{match[2*i], match[2*i+1]}); {
			case s.start < 0:
			case group == "name":
				name = text[s.start:s.end]
			case group == "secret":
				secret = s
			}
		}
		value := text[secret.start:secret.end]
		if isSetting(value) || isVariable(value) {
			continue
		}
		if p.isSecret == nil || p.isSecret(name) {
			found = append(found, secret)
		}
	}
	return found
}

var variable = lazily(`^\$(?:[A-Z_][A-Z0-9_]*|\{\w+\})$`)

// isVariable reports whether value is a shell's name for a secret, as in a script, and not the secret.
func isVariable(value string) bool {
	return strings.HasPrefix(value, "$") && variable().MatchString(value)
}

func isSecretParameter(name string) bool {
	name = strings.ToLower(name)
	return isSecretName(name) || slices.Contains([]string{"key", "sig", "auth"}, name) || strings.HasSuffix(name, "signature")
}

func isSecretField(name string) bool {
	return isSecretName(name) || slices.Contains([]string{"authorization", "cookie"}, strings.ToLower(name))
}

// isSecretHeader leaves out the names of tests and functions, such as "test_bad_token: FAILED".
func isSecretHeader(name string) bool {
	return isSecretName(name) && !strings.HasPrefix(strings.ToLower(name), "test")
}
