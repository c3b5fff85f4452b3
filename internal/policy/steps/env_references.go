package steps

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// The kubelet reads a container's envFrom, and then its env in order. $(NAME) gives the value so far,
// and stays as it is if there is none.

// envReference also matches an escaped dollar, so that the text after one is not taken for a reference.
var envReference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// references returns the names that a value refers to.
func references(value string) (names []string) {
	for _, match := range envReference.FindAllString(value, -1) {
		if match != "$$" {
			names = append(names, match[2:len(match)-1])
		}
	}
	return names
}

func refersTo(v corev1.EnvVar, name string) bool { return slices.Contains(references(v.Value), name) }

// extends reports whether v builds on an earlier value of its own name.
func extends(v corev1.EnvVar) bool { return refersTo(v, v.Name) }

// standalone returns v as it would be if it extended an empty value.
func standalone(v corev1.EnvVar) corev1.EnvVar {
	v.Value = envReference.ReplaceAllStringFunc(v.Value, func(match string) string {
		return strings.TrimPrefix(match, "$("+v.Name+")")
	})
	return v
}

func indexOfVar(env []corev1.EnvVar, name string) int {
	return slices.IndexFunc(env, func(v corev1.EnvVar) bool { return v.Name == name })
}

func indexOfUser(env []corev1.EnvVar, name string) int {
	return slices.IndexFunc(env, func(v corev1.EnvVar) bool { return refersTo(v, name) })
}

// resolveReferences moves entries up, no further than it must, so that the references to and from ours expand.
func resolveReferences(env, ours []corev1.EnvVar) {
	// Backwards, since to move a variable up may leave behind an earlier one that it refers to.
	for _, v := range slices.Backward(ours) {
		if first, user := indexOfVar(env, v.Name), indexOfUser(env, v.Name); user >= 0 && user < first && sameVar(env[first], v) {
			moveUp(env, first, user)
		}
	}
	for _, v := range ours {
		if len(references(v.Value)) == 0 {
			continue
		}
		alone := standalone(v)
		if i := slices.IndexFunc(env, func(e corev1.EnvVar) bool { return e == v || e == alone }); i >= 0 {
			pullDefinitions(env, i)
		}
	}
}

// pullDefinitions moves what env[user] refers to from below it to just above it, with all that those entries need in turn.
func pullDefinitions(env []corev1.EnvVar, user int) {
	needed := map[string]bool{}
	need := func(v corev1.EnvVar) {
		for _, name := range references(v.Value) {
			needed[name] = indexOfVar(env, name) > user
		}
	}
	need(env[user])
	var pulled, left []corev1.EnvVar
	for _, v := range slices.Backward(env[user+1:]) {
		if needed[v.Name] {
			need(v)
			pulled = append(pulled, v)
		} else {
			left = append(left, v)
		}
	}
	reordered := slices.Concat(left, env[user:user+1], pulled)
	slices.Reverse(reordered)
	copy(env[user:], reordered)
}

func moveUp(env []corev1.EnvVar, from, to int) {
	moved := env[from]
	copy(env[to+1:from+1], env[to:from])
	env[to] = moved
}

// sourcesOf returns a reference to each key of the author's envFrom that would give the variable, if it exists.
func sourcesOf(c *corev1.Container, name string) (sources []*corev1.EnvVarSource) {
	for _, from := range c.EnvFrom {
		key, fits := strings.CutPrefix(name, from.Prefix)
		switch {
		case !fits || !configMapKey.MatchString(key):
		case from.SecretRef != nil:
			sources = append(sources, &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
				LocalObjectReference: from.SecretRef.LocalObjectReference, Key: key, Optional: new(true),
			}})
		case from.ConfigMapRef != nil && !strings.HasPrefix(from.ConfigMapRef.Name, ownConfigMapPrefix):
			sources = append(sources, &corev1.EnvVarSource{ConfigMapKeyRef: &corev1.ConfigMapKeySelector{
				LocalObjectReference: from.ConfigMapRef.LocalObjectReference, Key: key, Optional: new(true),
			}})
		}
	}
	return sources
}

var configMapKey = regexp.MustCompile(`^[-._a-zA-Z0-9]+$`)

// ownConfigMapPrefix starts the names of the ConfigMaps that Narthex puts in a tenant's containers.
const ownConfigMapPrefix = "narthex-"
