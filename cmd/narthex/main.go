// Narthex decides where a shared cluster's pods run, and in which sandbox.
package main

import "github.com/narthex-dev/narthex"

func main() { narthex.Main() }
