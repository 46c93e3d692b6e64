def flip(path, at, bit=0):
    content = bytearray(path.read_bytes())
    content[at] ^= 1 << bit
    path.write_bytes(content)


def flip_in(path, text):
    flip(path, path.read_bytes().index(text) + len(text) - 1)


def truncate(path, size=0):
    path.write_bytes(path.read_bytes()[:size])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
