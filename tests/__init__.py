from fl_app.models.environment import configure_torch_environment

configure_torch_environment()  # Before any test imports torch.
