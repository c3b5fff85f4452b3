#!/bin/sh
# Helm 4 discards a post-renderer's standard error, and with it the reasons for a
# refusal. Send them to Helm's own if that is a pipe or a terminal.
for out in "/proc/$PPID/fd/2" /dev/tty; do
	if { [ -p "$out" ] || [ -c "$out" ]; } && (true >>"$out") 2>/dev/null; then
		exec narthex render "$@" 2>>"$out"
	fi
done
exec narthex render "$@"
