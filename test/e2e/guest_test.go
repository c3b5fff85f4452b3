//go:build e2e && linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/narthex-dev/narthex/test/harness"
)

// guestInit finds the cloud-init disk by its label, takes a lease, and serves that disk over HTTP.
const guestInit = `#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
for module in $(cat /modules/order); do insmod "/modules/$module"; done
until mount -t iso9660 -o ro "$(findfs LABEL=cidata)" /cidata; do sleep 0.1; done
ip link set eth0 up
httpd -h /cidata
udhcpc -f -i eth0 -s /lease
`

// buildGuest makes a disk that boots Debian's cloud kernel into busybox, from a BIOS or from the EFI shell.
const buildGuest = `kernel=$1 disk=$2
cd "$3"
mkdir bin dev proc sys cidata modules
cp "$(command -v busybox)" bin/
printf '#!/bin/sh\n[ "$1" != bound ] || ip address add "$ip/$mask" dev eth0\n' >lease
chmod +x init lease
modprobe --set-version "${kernel#*vmlinuz-}" --show-depends --all virtio_pci virtio_net virtio_scsi sr_mod isofs |
	awk '$1 == "insmod" && !seen[$2]++ {print $2}' | while read -r path; do cp "$path" modules/; basename "$path"; done >modules/order
find . | cpio --quiet -o -H newc >../initrd
cd ..
printf 'default guest\nlabel guest\nkernel linux.efi\nappend initrd=initrd quiet\n' >syslinux.cfg
printf 'fs0:\r\nlinux.efi initrd=initrd quiet\r\n' >startup.nsh
mkfs.vfat -C "$disk" 65536
mcopy -i "$disk" "$kernel" ::linux.efi
mcopy -i "$disk" initrd syslinux.cfg startup.nsh ::
syslinux --install "$disk"
`

func writeGuest(t *testing.T, disk string) {
	t.Helper()
	kernels, _ := filepath.Glob("/boot/vmlinuz-*-cloud-*")
	if len(kernels) == 0 {
		t.Fatal("no cloud kernel is installed")
	}
	harness.Must(t, os.MkdirAll(filepath.Dir(disk), 0o755))
	harness.Run(t, "sh", "-ec", buildGuest, "sh", kernels[len(kernels)-1], disk, strings.TrimSuffix(write(t, "guest/root/init", guestInit), "/init"))
}
