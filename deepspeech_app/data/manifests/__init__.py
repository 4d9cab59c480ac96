"""Manifests, in every form that people save them."""
