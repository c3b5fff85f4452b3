package tunnel

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Offsets in the IPv4 and UDP headers.
const sourceAt, destinationAt, portAt = 12, 16, 2

// table is the tunnel's own, so that removing it is one step and touches nobody else's rules.
func (t Tunnel) table() *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyIPv4, Name: fmt.Sprint("narthex-", t.Network.TunnelID)}
}

// Untrack keeps the tunnel's packets out of the worker's connection table, where each of
// the pod's flows would take an entry. The tunnel works without it.
func (t Tunnel) Untrack(peer netip.Addr) error {
	rules := &nftables.Conn{}
	table := rules.AddTable(t.table())
	equals := func(data []byte) expr.Any { return &expr.Cmp{Register: 1, Op: expr.CmpOpEq, Data: data} }
	add := func(name string, hook *nftables.ChainHook, peerAt uint32) {
		chain := rules.AddChain(&nftables.Chain{
			Table: table, Name: name, Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: nftables.ChainPriorityRaw,
		})
		rules.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: peerAt, Len: 4},
			equals(peer.AsSlice()),
			&expr.Meta{Register: 1, Key: expr.MetaKeyL4PROTO},
			equals([]byte{unix.IPPROTO_UDP}),
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: portAt, Len: 2},
			equals(binary.BigEndian.AppendUint16(nil, uint16(t.Network.TunnelPort))),
			&expr.Notrack{},
		}})
	}
	add("output", nftables.ChainHookOutput, destinationAt)
	add("prerouting", nftables.ChainHookPrerouting, sourceAt)
	return rules.Flush()
}

func (t Tunnel) track() error {
	rules, own := &nftables.Conn{}, t.table()
	// Where tables cannot be listed, none could be made.
	tables, _ := rules.ListTablesOfFamily(own.Family)
	if !slices.ContainsFunc(tables, func(table *nftables.Table) bool { return table.Name == own.Name }) {
		return nil
	}
	rules.DelTable(own)
	return rules.Flush()
}
