"""FedSiamRisk: one encoder for both rows of a pair, trained to keep fraud and normal rows apart."""
