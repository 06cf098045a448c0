"""Talks to language models through a server, a program or files, and caches every reply. Start at `connect`."""
