"""NVFlare's FedAvg recipe over Lightning, with a model that takes no time: python job.py WORKSPACE"""

import sys

from model import Tiny
from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.recipe import SimEnv

if __name__ == "__main__":
    recipe = FedAvgRecipe(name="tiny", model=Tiny(), min_clients=3, num_rounds=6, train_script="client.py")
    recipe.execute(SimEnv(num_clients=3, workspace_root=sys.argv[1]))
