package redact

import (
	"slices"
	"strings"
	"unicode"
)

var (
	// secretEndings make a word secret, as in PGPASSWORD and authToken.
	secretEndings = []string{"token", "secret", "secrets", "password", "passwd", "passphrase", "credential", "credentials", "apikey", "accesskey", "secretkey", "privatekey"}
	// secretInCompany are secret beside another word: MYSQL_PWD is, and PWD is not.
	secretInCompany = []string{"key", "pass", "pwd", "pw", "pat", "auth", "authorization", "cookie", "dsn", "webhook", "jwt", "creds"}
	// aboutSecrets end the name of something that only tells of a secret, such as TOKEN_FILE.
	aboutSecrets = []string{"file", "path", "dir", "sock", "name", "user", "username", "host", "port", "type", "method", "mode", "stdin", "count", "length", "size", "limit"}
	settings     = []string{"true", "false", "none", "null", "auto", "default", "enabled", "disabled", "required", Mark}
)

// isSecretName reports whether a variable, flag or field of that name is taken to hold a secret.
func isSecretName(name string) bool {
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) })
	if len(words) == 0 || slices.Contains(aboutSecrets, words[len(words)-1]) || words[0] == "no" {
		return false
	}
	return slices.ContainsFunc(words, func(word string) bool {
		if len(words) > 1 && slices.Contains(secretInCompany, word) {
			return true
		}
		return slices.ContainsFunc(secretEndings, func(ending string) bool { return strings.HasSuffix(word, ending) })
	})
}

// isSetting reports whether value is a switch or a small number, which a secret-looking name often holds.
func isSetting(value string) bool {
	const maxDigits = 5
	isSmallNumber := len(value) <= maxDigits && strings.Trim(value, "0123456789") == ""
	return isSmallNumber || slices.Contains(settings, strings.ToLower(value))
}
