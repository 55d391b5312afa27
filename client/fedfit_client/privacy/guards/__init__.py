"""The rules that every reply passes before it leaves a site that has a policy."""
