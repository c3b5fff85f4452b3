// Image wraps a build of Narthex, with or without plugins, in an image archive.
package main

import (
	"flag"
	"fmt"
	"os"

	"github.com/narthex-dev/narthex/hack/image/builder"
)

func main() {
	// With no arguments the container is a KRM function. The chart passes its own.
	built := builder.Image{Args: []string{"render"}}
	flag.StringVar(&built.Program, "binary", "bin/narthex", "a static Linux build")
	flag.StringVar(&built.Tag, "tag", "localhost/narthex:dev", "the image's name")
	archive := flag.String("o", "narthex.tar", "the archive to write")
	flag.Parse()
	if err := built.Write(*archive); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}
