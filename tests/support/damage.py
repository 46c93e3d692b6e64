"""Damage stored files on purpose."""


def flip(path, at, bit=0):
    """Flip one bit of the byte at the offset `at`."""
    content = bytearray(path.read_bytes())
    content[at] ^= 1 << bit
    path.write_bytes(content)


def flip_in(path, text):
    """Flip one bit in the last byte of the first occurrence of `text`."""
    flip(path, path.read_bytes().index(text) + len(text) - 1)


def truncate(path, size=0):
    path.write_bytes(path.read_bytes()[:size])


def contents(folder):
    """Return the bytes of every file under a folder, by its path."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
