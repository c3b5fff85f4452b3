package report

import (
	"fmt"
	"html"
	"strings"
	"unicode/utf8"

	"github.com/narthex-dev/narthex/internal/lockout/simulate"
)

// The boxes are in one column. Each arrow has its own row beside its box, and its own vertical lane further right,
// so no labels overlap in any graph.
const (
	margin     = 20
	charWidth  = 8 // of the 13px monospace font, rounded up
	lineHeight = 17
	padding    = 12
	laneWidth  = 18
	top        = 56
)

func widthOf(lines ...string) (width int) {
	for _, line := range lines {
		width = max(width, charWidth*utf8.RuneCountInString(line))
	}
	return width
}

type svg struct{ strings.Builder }

func (s *svg) text(x, y int, attributes, text string) {
	fmt.Fprintf(s, "<text x=\"%d\" y=\"%d\" %s>%s</text>\n", x, y, attributes, html.EscapeString(Printable(text)))
}

// SVG returns the graph as an image that needs no other file.
func SVG(r *simulate.Result) ([]byte, error) {
	p, accent := newDiagram(r), colour(r.Verdict)
	boxWidth, labelWidth := 0, 0
	leaving := make([][]int, len(p.boxes))
	for _, ref := range p.boxes {
		boxWidth = max(boxWidth, widthOf(strings.TrimPrefix(ref.String(), ref.Kind+" "), ref.Kind)+2*padding)
	}
	for i, a := range p.arrows {
		labelWidth = max(labelWidth, widthOf(a.label...)+2*padding)
		leaving[a.from] = append(leaving[a.from], i)
	}

	var body svg
	right, y := margin+boxWidth, top
	entry, exit := make([]int, len(p.boxes)), make([]int, len(p.arrows))
	for i, ref := range p.boxes {
		entry[i] = y + padding
		bottom := entry[i]
		for _, a := range leaving[i] {
			for n, line := range p.arrows[a].label {
				bottom += lineHeight
				body.text(right+padding, bottom+4, []string{`fill="#101828"`, `fill="#667085"`}[min(n, 1)], line)
			}
			bottom += padding
			exit[a] = bottom
		}
		height := max(bottom+padding-y, 2*lineHeight+2*padding)
		fmt.Fprintf(&body, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" rx=\"6\" fill=\"#f9fafb\" stroke=\"#98a2b3\"/>\n",
			margin, y, boxWidth, height)
		body.text(margin+padding, y+height/2-4, `fill="#667085"`, ref.Kind)
		body.text(margin+padding, y+height/2+lineHeight-4, `fill="#101828" font-weight="bold"`,
			strings.TrimPrefix(ref.String(), ref.Kind+" "))
		y += height + margin
	}
	for i, a := range p.arrows {
		fmt.Fprintf(&body, "<path d=\"M%d %dH%dV%dH%d\" fill=\"none\" stroke=\"%s\" stroke-width=\"1.5\"/>\n"+
			"<path d=\"M%[1]d %[4]dl10 -5v10z\" fill=\"%[6]s\"/>\n",
			right, exit[i], right+labelWidth+i*laneWidth, entry[a.to], right+8, accent)
	}
	body.text(margin, margin+lineHeight, `font-weight="bold" fill="`+accent+`"`, headline(r))
	width := max(right+labelWidth+len(p.arrows)*laneWidth, margin+widthOf(headline(r))) + margin
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" `+
		`font-family="monospace" font-size="13" role="img">
<title>%s</title>
<rect width="100%%" height="100%%" fill="#ffffff"/>
%s</svg>
`, width, y, html.EscapeString(Printable(headline(r))), body.String()), nil
}
