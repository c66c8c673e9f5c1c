"""A simulated gateway on loopback with OpenRouter's API, which records each call's actual miss cause.

```python
with Gateway([Upstream("Alder"), Upstream("Birch Cloud", replicas=4)], seed=1) as gateway:
    client = OpenAI(base_url=gateway.base_url, api_key="unused")
    response = client.chat.completions.create(model="any", messages=messages)
    print(gateway.get_ground_truth(response.id).cause)
```
"""

from . import published
from .gateway import Gateway
from .ground_truth import GroundTruth
from .text import generate_text
from .upstream import Prices, Upstream

prose = generate_text  # imported by copies of the released examples

__all__ = ["Gateway", "GroundTruth", "Prices", "Upstream", "generate_text", "prose", "published"]
