from concurrent.futures import ThreadPoolExecutor

from nightfuse.internal import files


def test_a_folder_can_be_listed_while_another_task_creates_it(tmp_path):
    def list_until_filled(folder):
        while not (entries := files.listing(str(folder))):
            pass
        return list(entries)

    with ThreadPoolExecutor(2) as pool:
        for number in range(2000):
            folder = tmp_path / str(number)
            listings = [pool.submit(list_until_filled, folder) for _ in range(2)]
            folder.mkdir()
            (folder / "scores").touch()
            assert [listing.result() for listing in listings] == [["scores"], ["scores"]]
