"""The model behind MLServer, with adaptive batching. A request is one string in a V2 envelope."""

import os

import uvloop
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput

from loadtest.peers.scoring import MAX_BATCH, Scorer, parse


class Classify(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        self._score = Scorer()
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        answers = [
            answer.decode() for answer in self._score([parse(body) for body in payload.inputs[0].data])
        ]
        output = ResponseOutput(name="results", shape=[len(answers)], datatype="BYTES", data=answers)
        return InferenceResponse(model_name=self.name, outputs=[output])


async def main() -> None:
    # Its pool of worker processes does not start, and would have no second core to use.
    settings = Settings(
        host="127.0.0.1",
        http_port=int(os.environ["PEER_PORT"]),
        grpc_port=0,
        metrics_endpoint=None,
        parallel_workers=0,
        debug=False,
    )
    model = ModelSettings(
        name="tcn", implementation=Classify, max_batch_size=MAX_BATCH // 2, max_batch_time=0.002
    )
    await MLServer(settings).start([model])


if __name__ == "__main__":
    uvloop.run(main())
