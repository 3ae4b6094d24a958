"""A score for each of many classes, from any model. A head is the part of a model that one class owns."""
