// This program is Narthex with one more step, costCenter.
package main

import (
	"github.com/narthex-dev/narthex"
	"github.com/narthex-dev/narthex/plugin"
)

func main() { narthex.Main(plugin.Of[CostCenter]("costCenter")) }
