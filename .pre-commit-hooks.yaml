# For the pre-commit framework and prek. They run the kova on PATH: the one that manages the task.
- id: kova
  name: kova (scope, frozen tests, rules and checks)
  entry: kova hook run pre-commit
  language: system
  stages: [pre-commit]
  always_run: true
  pass_filenames: false
- id: kova-trailer
  name: kova (name the plan)
  entry: kova hook run commit-msg
  language: system
  stages: [commit-msg]
  always_run: true
- id: kova-push
  name: kova (unfinished task and checks)
  entry: kova hook run pre-push
  language: system
  stages: [pre-push]
  always_run: true
  pass_filenames: false
