package typecheck

import (
	"slices"
	"strings"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/decls"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
)

func (c *checker) call(e ast.Expr, names scope) union {
	function, operands := e.AsCall().FunctionName(), e.AsCall().Args()
	if e.AsCall().IsMemberFunction() {
		operands = append([]ast.Expr{e.AsCall().Target()}, operands...)
	}
	args := make([]union, len(operands))
	for i, operand := range operands {
		args[i] = c.typeOf(operand, names)
	}
	switch function {
	case operators.Index, operators.OptIndex, operators.OptSelect:
		return c.index(e, args[0], args[1])
	case operators.Equals, operators.NotEquals:
		c.compare(e, args[0], args[1])
		return boolean
	case operators.In:
		c.search(e, args[0], args[1])
		return boolean
	}
	if !c.hasOverload(e, operands, args) {
		described := make([]string, len(args))
		for i, arg := range args {
			described[i] = arg.String()
		}
		if symbol, isOperator := operators.FindReverse(function); isOperator && symbol != "" {
			function = symbol
		}
		return c.report(e, "%q does not take (%s)", function, strings.Join(described, ", "))
	}
	return c.result(e, args)
}

// result follows the types through the functions that return their arguments, or parts of them.
func (c *checker) result(e ast.Expr, args []union) union {
	switch e.AsCall().FunctionName() {
	case operators.Conditional:
		return join(args[1], args[2])
	case "or", "orValue":
		return join(args...)
	case "value", "optional.of", "optional.ofNonZeroValue", "optional.unwrap", "unwrapOpt", "slice", "distinct", "@sortByAssociatedKeys":
		return args[0]
	case "optional.none":
		return nil
	case "first", "last":
		return args[0].flatMap((*valueType).values)
	case operators.Add, "reverse":
		if all := join(args...); !slices.ContainsFunc(all, func(t *valueType) bool { return t.kind != types.ListKind }) {
			return all
		}
	case "flatten":
		if len(args) == 1 {
			return listOf(args[0].flatMap((*valueType).values).flatMap(flatten))
		}
	case "cel.@mapInsert":
		if len(args) == 3 {
			return mapOf(args[2])
		}
	}
	return fromCEL(c.ast.GetType(e.ID()))
}

func flatten(item *valueType) union {
	if item.kind == types.ListKind {
		return item.elements
	}
	return union{item}
}

// index treats a constant key as the name of a field.
func (c *checker) index(at ast.Expr, operand, keys union) union {
	return keys.flatMap(func(key *valueType) union {
		if key.constant != nil {
			return c.field(at, operand, *key.constant)
		}
		return operand.flatMap((*valueType).values)
	})
}

// compare reports a comparison that is valid at run time, but gives the same result for every pod.
func (c *checker) compare(at ast.Expr, a, b union) {
	if !a.mayEqual(b) {
		c.report(at, "%s is never equal to %s", a, b)
	}
}

func (c *checker) search(at ast.Expr, item, collection union) {
	if slices.ContainsFunc(collection, func(t *valueType) bool { return t.schema != nil }) {
		c.index(at, collection, item)
	}
	c.compare(at, item, collection.flatMap((*valueType).items))
}

// hasOverload reports whether any of the call's candidate overloads fits the operands that CEL's checker treated as dynamic.
func (c *checker) hasOverload(call ast.Expr, operands []ast.Expr, args []union) bool {
	candidates := c.ast.GetOverloadIDs(call.ID())
	return slices.ContainsFunc(c.functions[call.AsCall().FunctionName()].OverloadDecls(), func(overload *decls.OverloadDecl) bool {
		if !slices.Contains(candidates, overload.ID()) {
			return false
		}
		for i, parameter := range overload.ArgTypes() {
			_, isJSON := kindNames[parameter.Kind()]
			if isJSON && parameter.Kind() != types.DynKind && c.ast.GetType(operands[i].ID()).Kind() == types.DynKind &&
				!args[i].mayBe(parameter.Kind()) {
				return false
			}
		}
		return true
	})
}
