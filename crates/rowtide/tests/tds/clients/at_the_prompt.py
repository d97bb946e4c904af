"""Types at `rowtide sql` through a terminal."""

import sys

import pexpect

UP = "\x1b[A"


def start():
    terminal = pexpect.spawn(sys.argv[1], ["sql"], encoding="utf-8", timeout=90)
    terminal.expect(" 1> ")
    return terminal


def run(terminal, text, expected):
    terminal.send(text + "\r")
    terminal.expect(r" 2> ")
    terminal.send("GO\r")
    terminal.expect(expected)


def leave(terminal):
    terminal.expect(" 1> ")
    terminal.sendeof()
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0


terminal = start()
run(terminal, "PRINT 'be' + 'gun' WAITFOR DELAY '01:00'", "begun")
terminal.sendintr()
terminal.expect("(?s)Cancelled.* 1> ")
run(terminal, "SELECT 6 * 7", "(?s)42.* 1> ")
run(terminal, "SELECT 'hidden' AS password", "1 row affected")
leave(terminal)

terminal = start()
run(terminal, UP, "42")
leave(terminal)
