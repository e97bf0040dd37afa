import pytest
import torch
import transformers

pytest.register_assert_rewrite("decoders")
torch.set_num_threads(1)
transformers.logging.disable_progress_bar()
