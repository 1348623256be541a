"""What `train --from` needs beside the training itself: an agent's corrections, and the comparison."""
