"""The model behind mosec, with dynamic batching."""

from mosec import Server, Worker

from loadtest.peers.scoring import MAX_BATCH, Request, Scorer, parse


class Classify(Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._score = Scorer()

    def deserialize(self, data: bytes) -> Request:
        return parse(data)

    def forward(self, data: list[Request]) -> list[bytes]:
        return self._score(data)

    def serialize(self, data: bytes) -> bytes:
        return data


if __name__ == "__main__":
    server = Server()
    # Half the connections, so that one batch gathers while the other runs.
    server.append_worker(Classify, max_batch_size=MAX_BATCH // 2, max_wait_time=1)
    server.run()
