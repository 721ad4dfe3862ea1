"""Versions, snapshots and undo of `file:` and `git:` resources.

Symbolic links in versions
--------------------------

- A linked folder is read once, however many links lead to it, so loops are safe. It is read whole: a link to a large
  folder makes each version as slow as reading that folder. What cannot be read there counts by its size and time.
- The run's own declared write counts as its own under either name, the link's or the target's. Under the name that
  the reader did not use, that holds if the process has looked at the read resource since it began driving the run.
  Otherwise the reader is redone, as for an outside change.
- A declared path in which `..` goes up from a link fails its call, since it reads as one place and leads to another.
- A lock covers the real path of a resource, and not what links inside it lead to.
- `git:PATH` does not see files that git ignores, even through a link inside `PATH`.

What a snapshot keeps
---------------------

It covers the declared path and all under it. If that path is a link, it covers the link and its final target.

What is kept of each entry:
- files, folders and links: type, content or link text, mode, owner, and which names are hard links to one file
- `.git`, at any depth: the same, while the 8 MB has room: git's own files first, then its objects. The rest get a
  checksum
- `__pycache__`: the same, with what room is left
- pipes, sockets, devices, files in `.planrail`: enough to see that they changed
- what a link inside the path leads to, outside every declared path: enough to see that it changed. The `.git` file of
  a worktree or submodule counts as a link
- the store: only that it is there

Secrets that the runtime knows are replaced in contents, names and link texts, and must be set again for the undo. Any
other credential in these files, such as a token in `.git/config`, reaches the journal.

There is no snapshot if the first kind comes to more than 8 MB, or if the declared path is a special file, or holds `*`
or `~` and does not exist. The call then has no diff, and a rollback leaves it and lists it in `open_risks`.

What an undo does
-----------------

It puts back the paths that the call changed, and writes no other file. It follows no link. It removes the parent
folders that the call made, unless they hold other files, and makes again those that the call removed. Then it reads
the files back to check them. An undo that was killed goes on when it is run again.

Where it cannot do that, it opens a request that names the path. Fix the cause and approve to try again, or put the
files right by hand and resolve the request as happened.

What is put back in each case:
- someone has since changed anything in a resource that the call changed: nothing
- someone has since changed a `.git` that the call changed. `git status` alone is no change, with git's default index
  format: nothing
- a link or folder on the way to the declared path leads somewhere else: nothing
- the call changed or removed something that has no copy, or replaced a hard link to an undeclared file: nothing
- the files could not be read after the call, or cannot be read now: nothing
- something that a link leads to, outside every declared path, changed during the call: the declared paths. Add the
  target to `writes` to have it undone too
- the system refuses a write, a mode or an owner: what came before it

Later changes to a `.git` that the call left alone, or behind a link to an undeclared place, do not stop an undo, and
stay. Nor does a cache stop it: what the call changed there is put back regardless, and a cache in a folder that the
call made is removed with the folder.

Limits
------

- Times, extended attributes and ACLs are not saved. A file that is put back has the time of the undo, so that build
  tools see it as new, and is usually a new inode.
- Whatever changes in a declared path while the call runs counts as the call's. Locks keep out other calls, but not
  other programs, during a call or during its undo.
- A call that was cut off has no record of its changes. A person is asked, and the undo then discards all that differs
  from the snapshot, in `.git` too. So it is after a retry, if the files had changed since the attempt before.
- Undeclared writes are not undone. Those through a link are reported, unless the call made the link and removed it
  again, or changed only a mode through a hard link of its own making. A file that the call moved in from an
  undeclared place is removed like any new file, so a tool that moves files declares both ends.
- A write through a link that the call made is found by file times, which needs a file system whose clock is this
  machine's and finer than a second.
- A cache that has no copy is removed if the call changed it. A failed call that changed only caches is not undone.
- A file is written in place if it has hard links, or cannot be replaced. If the undo is killed in that write, the
  next one takes it for someone else's change.
- A store may hold snapshots of an older kind, which list only the first kind's entries, without owners and hard links.
  They roll back, but do not cover `.git`. They open a request if a link in the declared path is newer than the call,
  or if a file to put back is a hard link.
"""
