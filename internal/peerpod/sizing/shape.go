// Package sizing turns a pod into the shape of its VM, and takes that load off
// its worker. It does no I/O.
package sizing

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/plugin"
)

// The annotations that Kata's shim passes on.
const (
	kataPrefix       = "io.katacontainers.config.hypervisor."
	VCPUsAnnotation  = kataPrefix + "default_vcpus"
	MemoryAnnotation = kataPrefix + "default_memory"
	GPUsAnnotation   = kataPrefix + "default_gpus"
	TypeAnnotation   = kataPrefix + "machine_type"
	ImageAnnotation  = kataPrefix + "image"
)

const (
	mebibyte = 1 << 20
	// absurd keeps every sum of sizes far from overflow.
	absurd = 1 << 28

	defaultMaxGPUs = 8
	defaultGPU     = "nvidia.com/gpu"
)

// Reads reports whether an annotation bears on a pod's shape.
func Reads(annotation string) bool {
	return strings.HasPrefix(annotation, kataPrefix) && !strings.HasSuffix(annotation, "init_data") ||
		annotation == v1alpha1.ResourcesAnnotation
}

// Shape returns the VM that pod gets in pool, whether or not admission has seen it. With
// an error it returns what the pod needs at least, so that the pod can still be counted.
func Shape(pool *v1alpha1.VMPool, pod *corev1.Pod) (v1alpha1.VMShape, error) {
	stated, err := figuresOf(pod)
	need, needErr := needOf(pool, pod, stated)
	if err := errors.Join(err, needErr); err != nil {
		return need, err
	}
	return fit(pool, need)
}

func or(q *resource.Quantity, fallback string) resource.Quantity {
	if q == nil {
		return resource.MustParse(fallback)
	}
	return q.DeepCopy()
}

// whole rounds up to units.
func whole(q resource.Quantity, unit int64) int64 {
	if q.CmpInt64(absurd*unit) > 0 {
		return absurd
	}
	return (q.Value() + unit - 1) / unit
}

func bounds(s *v1alpha1.VMSizing) (least, most v1alpha1.VMShape) {
	return v1alpha1.VMShape{VCPUs: whole(or(s.Minimum.CPU, "1"), 1), MemoryMiB: whole(or(s.Minimum.Memory, "1Gi"), mebibyte)},
		v1alpha1.VMShape{VCPUs: whole(or(s.Maximum.CPU, "64"), 1), MemoryMiB: whole(or(s.Maximum.Memory, "512Gi"), mebibyte)}
}

func needOf(pool *v1alpha1.VMPool, pod *corev1.Pod, stated figures) (need v1alpha1.VMShape, err error) {
	sizing, total := &pool.Spec.Sizing, stated.sum(pod)
	cpu, memory := or(sizing.Guest.CPU, "0"), or(sizing.Guest.Memory, "256Mi")
	cpu.Add(total[corev1.ResourceCPU])
	memory.Add(total[corev1.ResourceMemory])
	least, most := bounds(sizing)
	need.VCPUs, need.MemoryMiB = max(whole(cpu, 1), least.VCPUs), max(whole(memory, mebibyte), least.MemoryMiB)
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(total)) {
		switch {
		case name == corev1.ResourceCPU || name == corev1.ResourceMemory:
		case slices.Contains(sizing.GPUResources, string(name)) || len(sizing.GPUResources) == 0 && name == defaultGPU:
			need.GPUs += whole(total[name], 1)
		default:
			errs = append(errs, plugin.Refuse(field.NewPath("spec"), "a VM of this pool cannot provide %s", name))
		}
	}
	for _, size := range []struct {
		annotation, unit string
		amount           *int64
		most             int64
	}{
		{VCPUsAnnotation, "vCPUs", &need.VCPUs, most.VCPUs},
		{MemoryAnnotation, "MiB of memory", &need.MemoryMiB, most.MemoryMiB},
		{GPUsAnnotation, "GPUs", &need.GPUs, maxGPUs(pool)},
	} {
		asked, err := strconv.ParseFloat(cmp.Or(pod.Annotations[size.annotation], "0"), 64)
		if err != nil || asked < 0 || math.IsNaN(asked) {
			errs = append(errs, plugin.Refuse(annotationsPath.Key(size.annotation), "must be a number of %s", size.unit))
			continue
		}
		if *size.amount = max(*size.amount, int64(math.Ceil(min(asked, absurd)))); *size.amount > size.most {
			errs = append(errs, plugin.Refuse(field.NewPath("spec"), "the pod needs a VM with %d %s, and the largest has %d",
				*size.amount, size.unit, size.most))
		}
	}
	need.InstanceType, need.Image = pod.Annotations[TypeAnnotation], pod.Annotations[ImageAnnotation]
	if need.Image != "" && !slices.Contains(sizing.Images, need.Image) {
		errs = append(errs, plugin.Refuse(annotationsPath.Key(ImageAnnotation), "is not one of the pool's images"))
	}
	return need, errors.Join(errs...)
}

func maxGPUs(pool *v1alpha1.VMPool) int64 {
	if pool.Spec.Provider.Libvirt != nil {
		return 0
	}
	return int64(ptr.Deref(pool.Spec.Sizing.MaxGPUs, defaultMaxGPUs))
}

// ShapeOfType returns what a VM of type t has.
func ShapeOfType(t v1alpha1.InstanceType) v1alpha1.VMShape {
	return v1alpha1.VMShape{
		VCPUs: int64(t.VCPUs), MemoryMiB: whole(t.Memory.DeepCopy(), mebibyte), GPUs: int64(t.GPUs), InstanceType: t.Name,
	}
}

// fit picks the instance type. A pod that asks for no GPU gets one only by naming its type.
func fit(pool *v1alpha1.VMPool, need v1alpha1.VMShape) (v1alpha1.VMShape, error) {
	types, named := pool.Spec.Sizing.InstanceTypes, need.InstanceType
	if named != "" && !slices.ContainsFunc(types, func(t v1alpha1.InstanceType) bool { return t.Name == named }) {
		return need, plugin.Refuse(annotationsPath.Key(TypeAnnotation), "is not one of the pool's instance types")
	}
	if len(types) == 0 {
		return need, nil
	}
	fitting := slices.DeleteFunc(slices.Clone(types), func(t v1alpha1.InstanceType) bool {
		has := ShapeOfType(t)
		unwanted := named != "" && t.Name != named || named == "" && need.GPUs == 0 && has.GPUs > 0
		return unwanted || has.VCPUs < need.VCPUs || has.MemoryMiB < need.MemoryMiB || has.GPUs < need.GPUs
	})
	if len(fitting) == 0 {
		return need, plugin.Refuse(field.NewPath("spec"), "the pod needs %d vCPUs, %d MiB and %d GPUs, which is more than %s has",
			need.VCPUs, need.MemoryMiB, need.GPUs, cmp.Or(named, "any suitable instance type of the pool"))
	}
	best := ShapeOfType(slices.MinFunc(fitting, func(a, b v1alpha1.InstanceType) int {
		const unpriced = "1E"
		price, x, y := or(a.Price, unpriced), ShapeOfType(a), ShapeOfType(b)
		return cmp.Or(price.Cmp(or(b.Price, unpriced)), cmp.Compare(x.GPUs, y.GPUs), cmp.Compare(x.MemoryMiB, y.MemoryMiB),
			cmp.Compare(x.VCPUs, y.VCPUs))
	}))
	best.Image = need.Image
	return best, nil
}
