package report

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// height is the number of lines that drawRows gives the row.
func (r row) height() int {
	lines := 1
	if r.frame != nil && r.frame.Source != "" {
		lines++
	}
	if len(r.locals) > 0 {
		lines++
	}
	return lines
}

func height(rows []row) (lines int) {
	for _, r := range rows {
		lines += r.height()
	}
	return lines
}

// abridge picks about that many lines of rows around the user's frame. It also returns the rows that it left out, inside and outside that frame.
func abridge(rows []row, lines int) (shown, inside, outside []row) {
	if height(rows) <= lines {
		return rows, nil, nil
	}
	rows = foldUnnamed(rows)
	marked := slices.IndexFunc(rows, func(r row) bool { return r.marked })
	if marked >= 0 {
		lines -= rows[marked].height() - 1
	}
	// Of the library's frames, the call that the user made matters most, then where it has got to.
	if inner := max(1, (lines-1)*2/3, lines-(len(rows)-marked)); marked > inner {
		if inner < 3 {
			inside, rows = rows[:marked-inner], rows[marked-inner:]
		} else {
			first, cut := (inner-1)/2, marked-inner+1
			inside = rows[first : first+cut]
			rows = slices.Concat(rows[:first], []row{{note: fmt.Sprintf("... %d frames", cut)}}, rows[first+cut:])
		}
	}
	end := 0
	for ; end < len(rows) && lines > 0; end++ {
		if lines--; !rows[end].marked {
			lines -= rows[end].height() - 1
		}
	}
	return rows[:end], inside, rows[end:]
}

func foldUnnamed(rows []row) (folded []row) {
	unnamedIn := func(r row) string {
		if r.name != "?" {
			return ""
		}
		return path.Base(r.frame.Module)
	}
	for len(rows) > 0 {
		n, module := 1, unnamedIn(rows[0])
		for n < len(rows) && module != "" && unnamedIn(rows[n]) == module {
			n++
		}
		if folded = append(folded, rows[0]); n > 1 {
			folded[len(folded)-1] = row{note: fmt.Sprintf("... %d unnamed frames in %s", n, module)}
		}
		rows = rows[n:]
	}
	return folded
}

// withoutMiddle cuts a stack to about mostFrames rows.
func withoutMiddle(rows []row) []row {
	const kept = mostFrames * 2 / 3
	if cut := len(rows) - mostFrames; cut > 1 {
		return slices.Concat(rows[:kept], []row{{note: fmt.Sprintf("... %d more frames", cut)}}, rows[kept+cut:])
	}
	return rows
}

func drawRows(rows []row) (p page) {
	width := 0
	for _, r := range rows {
		if len(r.name) <= functionWidth {
			width = max(width, len(r.name))
		}
	}
	for _, r := range rows {
		name, where := shorten(r.name, 3*functionWidth), r.where
		if len(r.folded) > 0 {
			where += " (+" + counted(len(r.folded), "frame") + ")"
		}
		switch {
		case r.frame == nil:
			p.add(dim, "    %s", r.note)
			continue
		case r.marked:
			p.add(accent, "  > %-*s  %s", width, name, where)
		case r.frame.User:
			p.add(plain, "    %-*s  %s", width, name, where)
		default:
			p.add(dim, "    %-*s  %s", width, name, where)
		}
		if r.frame.Source != "" {
			p.add(plain, "      | %s", r.frame.Source)
		}
		if len(r.locals) > 0 {
			p.add(plain, "      %s", shorten(spellLocals(r.locals), 600))
		}
	}
	return p
}

func spellLocals(locals []Local) string {
	parts := make([]string, len(locals))
	for i, l := range locals {
		parts[i] = l.Name + " = " + l.Value
	}
	return strings.Join(parts, ", ")
}
