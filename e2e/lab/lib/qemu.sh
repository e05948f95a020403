# shellcheck shell=bash
# The virtual machine: Debian's kernel with four NVMe drives and cgroup v2, under software emulation
# so that it runs anywhere. It has no disk image: it borrows this machine's /usr over 9p.
#
# It runs /lab/main. /lab is the one directory that it can write to, and is DIRECTORY/share here.

readonly GUEST_DRIVE_SIZE=2G
# What it takes to reach /usr. The other modules are loaded from there.
readonly GUEST_BOOT_MODULES=(virtio_pci 9pnet_virtio 9p overlay)

# qemu_prepare DIRECTORY: makes the guest's files, and sets QEMU to the command that boots it.
qemu_prepare() {
  local directory=$1 qemu=$TIPTOE_TOOLS/qemu/usr drive
  qemu_build_initrd "$directory"
  QEMU=(
    env "LD_LIBRARY_PATH=$qemu/lib/x86_64-linux-gnu" "QEMU_MODULE_DIR=$qemu/lib/x86_64-linux-gnu/qemu"
    "$qemu/bin/qemu-system-x86_64" -L "$qemu/share/qemu" -L "$qemu/share/seabios"
    -accel tcg -machine q35 -cpu Nehalem -smp 2 -m 3G
    -nodefaults -no-user-config -display none -serial stdio -no-reboot
    -kernel "$TIPTOE_TOOLS/kernel/vmlinuz" -initrd "$directory/initrd"
    # Self-tests, mitigations and zeroing of pages are slow to emulate, and no test depends on them.
    -append "console=ttyS0 panic=-1 no_timer_check cryptomgr.notests mitigations=off init_on_alloc=0"
    -virtfs "local,path=$directory/share,mount_tag=lab,security_model=none"
  )
  qemu_share_read_only usr /usr
  qemu_share_read_only tools "$TIPTOE_TOOLS"
  if [[ -n ${TIPTOE_BIN:-} ]]; then
    qemu_share_read_only bin "$TIPTOE_BIN"
  fi
  for drive in 0 1 2 3; do
    truncate --size "$GUEST_DRIVE_SIZE" "$directory/nvme$drive.img"
    QEMU+=(
      -drive "file=$directory/nvme$drive.img,if=none,id=nvme$drive,format=raw,cache=unsafe"
      -device "nvme,drive=nvme$drive,serial=SN$drive"
    )
  done
}

# qemu_share_read_only TAG PATH
qemu_share_read_only() {
  [[ -d $2 ]] || die "$2 is not a directory"
  QEMU+=(-virtfs "local,path=$(realpath "$2"),mount_tag=$1,security_model=none,readonly=on,multidevs=remap")
}

qemu_build_initrd() {
  local directory=$1 modules module
  local root=$directory/initrd.d
  install -D "$TIPTOE_TOOLS/bin/busybox" "$root/bin/busybox"
  install "$LAB_SOURCE/inside/guest-init" "$root/init"

  modules=$(cd "$TIPTOE_TOOLS/kernel" && echo lib/modules/*)
  install -D "$TIPTOE_TOOLS/kernel/$modules/modules.dep" "$root/$modules/modules.dep"
  for module in "${GUEST_BOOT_MODULES[@]}"; do
    # No line means that the kernel has it built in.
    grep -E "^[^:]*/$module\.ko[^:]*:" "$root/$modules/modules.dep" || true
  done | tr -s ': ' '\n' | sort -u | tar -C "$TIPTOE_TOOLS/kernel/$modules" -c -T - | tar -x -C "$root/$modules"

  qemu_write_etc "$root/etc"
  (cd "$root" && find . | busybox cpio -o -H newc -R 0:0 2>/dev/null) >"$directory/initrd"
  rm -r "$root"
}

qemu_write_etc() {
  local etc=$1
  mkdir -p "$etc/lvm" "$etc/ssl/certs"
  printf '%s\n' root:x:0:0::/root:/bin/bash nobody:x:65534:65534::/tmp:/bin/sh >"$etc/passwd"
  printf '%s\n' root:x:0: disk:x:6: nogroup:x:65534: >"$etc/group"
  echo "127.0.0.1 localhost" >"$etc/hosts"
  echo "nameserver 127.0.0.1" >"$etc/resolv.conf"
  # The guest runs neither udev nor dmeventd.
  cat >"$etc/lvm/lvm.conf" <<EOF
activation { udev_sync = 0 udev_rules = 0 monitoring = 0 }
devices { obtain_device_list_from_udev = 0 }
EOF
  # Programs such as awk are links through the first.
  cp -R --no-dereference /etc/alternatives /etc/mke2fs.conf "$etc/"
  cp /etc/ssl/certs/ca-certificates.crt "$etc/ssl/certs/"
  {
    printf 'export TIPTOE_TOOLS=%q\n' "$TIPTOE_TOOLS"
    if [[ -n ${TIPTOE_BIN:-} ]]; then
      printf 'export TIPTOE_BIN=%q\n' "$(realpath --no-symlinks "$TIPTOE_BIN")"
    fi
  } >"$etc/lab.env"
}
