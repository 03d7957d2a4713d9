package report

import "strings"

func (p htmlPage) ranks(sets []RankSet) {
	if len(sets) == 0 {
		return
	}
	p.printf(`<h2>Ranks</h2><div class="scroll"><table class="ranks"><tr>`)
	for _, head := range rankHeads {
		p.printf("<th>%s</th>", head)
	}
	p.printf("</tr>\n")
	for _, s := range sets {
		cells := s.cells()
		p.printf(`<tr class="%s"><td title="%s">%s</td><td title="%s">%s</td><td><code>%s</code></td><td><code>%s</code></td></tr>`+"\n",
			htmlIf(s.Odd, "odd"), htmlNumbers(s.Ranks), cells[0], strings.Join(s.Hosts, ", "), cells[1], cells[2], cells[3])
	}
	p.printf("</table></div>\n")
}
