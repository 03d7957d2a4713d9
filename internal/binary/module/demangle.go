package module

import (
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// maxDemangledLog2 cuts a name at 4 KiB: templates can expand exponentially.
const maxDemangledLog2 = 12

// Demangle returns the name that a programmer would write for a symbol: with
// scopes and template arguments, but no parameters, hash or compiler's suffix.
func Demangle(symbol string) string {
	name, err := demangle.ToString(symbol, demangle.NoParams, demangle.NoEnclosingParams, demangle.NoABITags,
		demangle.MaxLength(maxDemangledLog2))
	if err == nil {
		return name
	}
	for _, suffix := range [...]string{".cold", ".constprop.", ".isra.", ".part.", ".lto_priv.", ".localalias", ".llvm.", ".__uniq."} {
		if i := strings.Index(symbol, suffix); i > 0 {
			symbol = symbol[:i]
		}
	}
	// glibc calls its own functions through such aliases.
	return strings.TrimPrefix(symbol, "__GI_")
}
