from dohwatch_common.text.lines import open_text


def opened(tmp_path, content, name="file"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return open_text(path)
