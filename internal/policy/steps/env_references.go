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

func indexOfReferrer(env []corev1.EnvVar, name string) int {
	return slices.IndexFunc(env, func(v corev1.EnvVar) bool { return refersTo(v, name) })
}

// resolveReferences moves entries up, as little as possible, so that references to and from the forced variables expand.
func resolveReferences(env, forced []corev1.EnvVar) {
	// Iterate backwards, since moving a variable up may put it above an earlier one that it refers to.
	for _, v := range slices.Backward(forced) {
		if first, referrer := indexOfVar(env, v.Name), indexOfReferrer(env, v.Name); referrer >= 0 && referrer < first && sameVar(env[first], v) {
			moveUp(env, first, referrer)
		}
	}
	for _, v := range forced {
		if len(references(v.Value)) == 0 {
			continue
		}
		alone := standalone(v)
		if i := slices.IndexFunc(env, func(e corev1.EnvVar) bool { return e == v || e == alone }); i >= 0 {
			pullDefinitions(env, i)
		}
	}
}

// pullDefinitions moves the later entries that env[referrer] refers to, directly or indirectly, to just above it.
func pullDefinitions(env []corev1.EnvVar, referrer int) {
	needed := map[string]bool{}
	need := func(v corev1.EnvVar) {
		for _, name := range references(v.Value) {
			needed[name] = indexOfVar(env, name) > referrer
		}
	}
	need(env[referrer])
	var pulled, left []corev1.EnvVar
	for _, v := range slices.Backward(env[referrer+1:]) {
		if needed[v.Name] {
			need(v)
			pulled = append(pulled, v)
		} else {
			left = append(left, v)
		}
	}
	reordered := slices.Concat(left, env[referrer:referrer+1], pulled)
	slices.Reverse(reordered)
	copy(env[referrer:], reordered)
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
