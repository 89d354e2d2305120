import lightning
import nvflare.client.lightning as flare
import torch
from model import Tiny

if __name__ == "__main__":
    model, batches = Tiny(), torch.utils.data.DataLoader(list(torch.rand(8, 8)), batch_size=8)
    trainer = lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    flare.patch(trainer)
    while flare.is_running():
        flare.receive()
        trainer.validate(model, batches, verbose=False)
        trainer.fit(model, batches)
