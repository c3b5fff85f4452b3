package cases

import (
	"encoding/xml"
	"fmt"
	"io"
	"strings"
)

// Failed counts the results that have a problem.
func Failed(results []Result) (count int) {
	for _, r := range results {
		count += min(len(r.Problems), 1)
	}
	return count
}

// WriteText writes one line for each case, and one for each problem.
func WriteText(out io.Writer, results []Result) error {
	var text strings.Builder
	for _, r := range results {
		if len(r.Problems) == 0 {
			fmt.Fprintf(&text, "ok    %s\n", r.Name)
		} else {
			fmt.Fprintf(&text, "FAIL  %s (%s)\n      %s\n", r.Name, r.Position, strings.Join(r.Problems, "\n      "))
		}
	}
	_, err := fmt.Fprintf(out, "%s%d passed, %d failed\n", &text, len(results)-Failed(results), Failed(results))
	return err
}

type junitFailure struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	File    string        `xml:"file,attr"`
	Line    int           `xml:"line,attr"`
	Failure *junitFailure `xml:"failure"`
}

// WriteJUnit writes one suite.
func WriteJUnit(out io.Writer, results []Result) error {
	suite := struct {
		XMLName  xml.Name    `xml:"testsuite"`
		Name     string      `xml:"name,attr"`
		Tests    int         `xml:"tests,attr"`
		Failures int         `xml:"failures,attr"`
		Cases    []junitCase `xml:"testcase"`
	}{Name: "narthex", Tests: len(results), Failures: Failed(results)}
	for _, r := range results {
		c := junitCase{Name: r.Name, Class: r.File, File: r.File, Line: r.Line}
		if len(r.Problems) > 0 {
			c.Failure = &junitFailure{Message: r.Problems[0], Text: strings.Join(r.Problems, "\n")}
		}
		suite.Cases = append(suite.Cases, c)
	}
	data, err := xml.MarshalIndent(suite, "  ", "  ")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "%s<testsuites>\n%s\n</testsuites>\n", xml.Header, data)
	return err
}
