#!/bin/sh
# Runs hangwatch as an ordinary user under Debian's kernel with Yama's
# ptrace_scope=1, on emulated machines that have no network or disk.
#
#     scripts/vm-test.sh [amd64] [arm64]
#
# It needs Debian, Go, and:
#
#     apt-get install qemu-system-x86 qemu-system-arm cpio gcc gcc-aarch64-linux-gnu libc6-dev-arm64-cross
#
# The guests' packages are downloaded once, into ~/.cache/hangwatch-vm, where each guest's log is left too.
set -eu

# The host.

apt_for_guest() {
  tool=$1
  shift
  "$tool" -qq -o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o Dir::State::status=/dev/null \
    -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o Debug::NoLocking=1 "$@"
}

fetch() {
  rm -rf "$work"
  mkdir -p "$work/lists/partial" "$work/cache/archives/partial" "$work/root"
  apt_for_guest apt-get update
  apt_for_guest apt-get install -y --download-only --no-install-recommends busybox-static libgcc-s1 python3-pytest
  for package in "$work"/cache/archives/*.deb; do dpkg-deb -x "$package" "$work/root"; done
  rm -rf "$work/root/usr/share"
  kernel=$(apt_for_guest apt-cache depends "linux-image-$arch" | awk '$1 == "Depends:" { print $2; exit }')
  (cd "$work" && apt_for_guest apt-get download "$kernel")
  dpkg-deb --fsys-tarfile "$work"/linux-image-*.deb | tar -xO --wildcards './boot/vmlinuz-*' >"$work/vmlinuz.part"
  mv "$work/vmlinuz.part" "$work/vmlinuz"
}

build() {
  out=$work/root/test
  rm -rf "$out"
  mkdir -p "$out"
  CGO_ENABLED=0 GOARCH=$arch go build -o "$out/hangwatch" ./cmd/hangwatch
  for program in hang crash observe; do
    # shellcheck disable=SC2086 # $cc holds flags too
    $cc -O2 -g -pthread -Wl,-z,now "cshim/testdata/$program.c" -o "$out/$program"
  done
  CGO_ENABLED=1 GOARCH=$arch CC=$cc go test -c -vet=off -o "$out/guarded" ./watchdog/watchtest/testdata/guarded
  cp -r python/pytest_hangwatch "$out"
  install -m 755 scripts/vm-test.sh "$out"
  printf '#!/bin/busybox sh\n. /test/vm-test.sh\n' >"$work/root/init"
  chmod 755 "$work/root/init"
  (cd "$work/root" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/initrd"
}

run_guest() {
  work=${XDG_CACHE_HOME:-$HOME/.cache}/hangwatch-vm/$arch
  case $arch in
  amd64) cc=x86_64-linux-gnu-gcc console=ttyS0 && set -- qemu-system-x86_64 -cpu max ;;
  arm64) cc="aarch64-linux-gnu-gcc -mbranch-protection=standard" console=ttyAMA0 && set -- qemu-system-aarch64 -M virt -cpu max,pauth-impdef=on ;;
  *) echo "vm-test.sh: $arch is neither amd64 nor arm64" >&2 && exit 2 ;;
  esac
  [ -f "$work/vmlinuz" ] || fetch
  build
  timeout 20m "$@" -accel tcg -smp 2 -m 1536 -nic none -display none -monitor none -serial stdio -no-reboot \
    -kernel "$work/vmlinuz" -initrd "$work/initrd" -append "console=$console quiet panic=-1" </dev/null | tee "$work/log"
  grep -q '^all passed' "$work/log"
}

# The guest.

boot() {
  /bin/busybox mkdir -p /busybox /proc /sys /dev /tmp /etc
  /bin/busybox --install -s /busybox
  export PATH=/test:/usr/bin:/busybox
  ln -s busybox /bin/sh
  mount -t proc proc /proc
  mount -t sysfs sysfs /sys
  mount -t devtmpfs devtmpfs /dev
  chmod 1777 /tmp
  echo 1 >/proc/sys/kernel/yama/ptrace_scope
  echo "tester:x:1000:1000::/tmp:/busybox/sh" >/etc/passwd
  echo "tester:x:1000:" >/etc/group
  su tester -c "PATH=$PATH /busybox/sh /test/vm-test.sh" || true
  poweroff -f
}

# expect STATUS COMMAND PATTERN... passes if the command ends so and prints every pattern.
expect() {
  want=$1 command=$2 status=0 wrong=
  shift 2
  (eval "$command") >out 2>&1 || status=$?
  [ "$status" = "$want" ] || wrong="status $status"
  for pattern; do grep -Eq "$pattern" out || wrong="$wrong, no /$pattern/"; done
  if [ -z "$wrong" ]; then
    echo "ok      $command"
  else
    echo "FAILED  $command: $wrong" && cut -c1-200 out | head -n 60 && failed=1
  fi
}

checks() {
  cd /tmp
  failed=
  echo "$(uname -rm), user $(id -u), ptrace_scope $(cat /proc/sys/kernel/yama/ptrace_scope)"
  [ "$(uname -m)" != aarch64 ] || expect 0 "grep Features /proc/cpuinfo" paca bti

  for route in auto shim ptrace proc; do
    watch="hangwatch --timeout 3s --capture $route --json -"
    by="\"captured_by\": ?\"$(echo $route | sed 's/auto/[a-z]+/')\""
    expect 124 "$watch hang deadlock" 'hangwatch: deadlock \(proven\)' "$by" 'waits for first_lock' \
      '"syscall": ?"futex"' 'take_both +hang.c' 'worker +hang.c' 'main +hang.c'
    # /proc does not show the link register, which alone holds a leaf function's caller.
    caller='worker +hang.c'
    [ "$(uname -m) $route" != "aarch64 proc" ] || caller='frames? not kept'
    expect 124 "$watch hang spin" 'hangwatch: spin' "$by" 'spin +hang.c' "$caller" 'main +hang.c'
  done

  expect 139 "hangwatch crash segv" 'null pointer' 'write_nowhere +crash.c' 'main +crash.c'
  expect 135 "hangwatch crash bus" 'read_past_file +crash.c'
  expect 132 "hangwatch crash ill" 'bad_instruction +crash.c'
  expect 134 "hangwatch crash abort" 'give_up +crash.c' 'main +crash.c'
  expect 139 "hangwatch crash thread-overflow" 'stack overflow' 'recurse +crash.c'
  expect 139 "hangwatch crash raise-again" 'own handler' 'write_nowhere +crash.c' 'main +crash.c'
  expect 139 "hangwatch crash exit-during-crash"
  expect 134 "hangwatch crash cramped-abort"
  expect 142 "hangwatch crash alarm-in-sigsuspend"
  expect 0 "hangwatch --no-shim observe >bare; hangwatch observe | cmp - bare"

  expect 124 "hang deadlock 2 2>dump"
  expect 0 "hangwatch show dump" 'take_both +hang.c' 'worker +hang.c' 'main +hang.c'

  hang deadlock &
  expect 125 "hangwatch attach $!" "ptrace_scope is 1" "kernel.yama.ptrace_scope=0"
  expect 0 "kill $!"
  expect 0 "hangwatch doctor"

  expect 2 "guarded -test.run InC" 'FAIL: TestInC' 'await_fence' 'guarded.synchronize'
  expect 2 "guarded -test.run Child" 'FAIL: TestChild' 'sleep \(pid' 'busybox[+]0x'

  cat >test_hang.py <<'END'
import os, subprocess, threading
def test_child(): subprocess.run(["hang", "deadlock"])
def test_grandchild(): subprocess.run("hang spin; true", shell=True)
def test_fork(): os.wait() if os.fork() else threading.Event().wait()
def test_self(): threading.Event().wait()
def test_static(): subprocess.run(["sleep", "999"])
END
  export PYTHONPATH=/test PYTHONPYCACHEPREFIX=/tmp/pyc
  pytest="python3 -m pytest -p pytest_hangwatch --hangwatch-timeout 5 test_hang.py -k"
  expect 1 "$pytest test_child" 'deadlock \(proven\)' 'take_both +hang.c'
  expect 1 "$pytest test_grandchild" 'hangwatch: spin' 'spin +hang.c' 'worker +hang.c'
  expect 1 "$pytest test_fork" 'wait +threading.py' 'test_fork +test_hang.py'
  expect 1 "$pytest test_self" 'wait +threading.py' 'test_self +test_hang.py'
  expect 1 "$pytest test_static" 'sleep .pid' 'ptrace_scope is 1'

  [ -n "$failed" ] || echo "all passed"
}

case $0 in
/init) boot ;;
/test/vm-test.sh) checks ;;
*)
  cd "$(dirname "$0")/.."
  [ $# != 0 ] || set -- amd64 arm64
  for arch; do run_guest; done
  ;;
esac
