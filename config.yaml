# The settings in force are `defaults`, overlaid with the chosen preset, overlaid with any other
# key at the top level of this file, of a --configfile, or of --config. Mappings merge; lists do not.
preset: quick

defaults:
  # --- The study
  run: null  # the folder under results/ and report/; by default named after preset and data
  seeds: [0]  # the study is repeated for each and pooled
  experiments: [table7, table8, comparison, transfer, defenses, transforms, ablation]

  # --- Data
  data: modelnet40  # modelnet40 (downloaded), procedural, or the path of a folder or archive
  data_name: null  # what captions call it; by default the release or folder
  variant: null  # where a folder holds several: modelnet10, or a ScanObjectNN file's name after "training_"
  up: null  # the data's up axis, y or z; by default z for ModelNet's meshes and otherwise y
  points: 1024
  train_shapes: null  # at most so many, balanced over classes; null for all
  test_shapes: null
  download:
    path: downloads/modelnet40_ply_hdf5_2048.zip
    sha256: f01b8189281fae5790e39deb9f3eca86e446b771bdc665c6ad05f28d039b20e7
    mirrors:  # tried in order until one has that checksum
      - https://huggingface.co/datasets/Msun/modelnet40/resolve/d5dc795541800feeb7a4b3bd3142729a0d2adf7a/modelnet40_ply_hdf5_2048.zip
      - https://github.com/ma-xu/pointMLP-pytorch/releases/download/Modenet40_dataset/modelnet40_ply_hdf5_2048.zip
      - https://huggingface.co/datasets/zhangtao-whu/point_cloud_datasets/resolve/main/modelnet40_ply_hdf5_2048.zip

  # --- Victims
  victims: [pointnet, pointnet++, dgcnn, point-transformer, pointmlp]
  main_victims: [pointnet, pointnet++, dgcnn]  # those of `victims` that are in Tables VII and VIII
  side_victims: [pointnet]  # those that also get spectral-at, defenses, transforms and ablations
  width: 1.0  # multiplies every layer's channels
  epochs: null  # of the short recipe; null for each victim's original recipe
  trainings: [lowpass, spectral-at]  # the rows of Tables VII and VIII; [lowpass] is the paper's
  training_options: {}  # such as {spectral-at: {epsilon: 1.0}}

  # --- Attacks
  attacks: [gsda++, gsda, gsda-min, geoa3, 3d-adv, 3d-adv-perturb, 3d-adv-cluster, 3d-adv-object,
            si-adv, knn, drop, fgsm, pgd, aof, normal]
  main_attacks: [geoa3, gsda, gsda++, gsda-min]  # those of `attacks` that are in Table VII
  # Shapes and targets come from these classes; from all, if the data lacks any of them.
  attack_classes: [airplane, bed, bookshelf, bottle, chair, monitor, sofa, table, toilet, vase]
  shapes: 250  # test shapes attacked on each victim
  targets: 9  # for each shape; 0 makes every attack untargeted
  shards: 1  # jobs that share one victim's shapes
  budget: {}  # a cap on `rounds` and `steps`; an attack without rounds gets their product
  attack_options: {}  # such as {gsda++: {beta2: 2}}; these beat the budget
  confidence: 10  # the logit margin of Table VII's high-confidence repeat

  # --- Defenses
  defenses: [srs, sor, lowpass, dup-net, if-defense, gvg, pointguard]
  defense_options: {}  # such as {srs: {drop: 100}}
  defense_epochs: 100  # for the networks of DUP-Net and IF-Defense
  defense_shapes: null  # test shapes for clean accuracy under a defense; null for all
  adaptive:  # attacks made through each defense
    attacks: [gsda++, gsda-min]
    shapes: 50  # the first so many of `shapes`
    draws: 4  # of a random defense, averaged in each step
    margin: 2  # the logit margin demanded through a random defense
    budget: {rounds: 5, steps: 100}
  distortion_budgets: [0.5, 1, 2, 4]  # in l2, for the worst case over attacks

  # --- Further experiments
  rotations: [10, 30]  # degrees about the up axis
  scales: [0.8, 1.25]
  ablations:  # of GSDA++, one option at a time
    k: [5, 20, 40]
    keep: [100, 200, 600]
    terms: [1, 3, 10]
    beta2: [0, 0.1, 10]
    band: [low, middle, high]

  # --- Your own code, as name: module:callable. See docs/extending.md.
  own_victims: {}
  own_attacks: {}
  own_defenses: {}

  # --- Resources
  threads: 4  # of one job, cut to the cores at hand
  cpu_batch: null  # attacks at once on a CPU; by default 1,024 to 16,384 points a thread, by victim

presets:
  quick:  # every kind of rule, in minutes on a laptop
    data: procedural
    points: 128
    train_shapes: 1280
    test_shapes: 300
    victims: [pointnet, pointnet++, dgcnn]
    width: 0.125
    epochs: 5
    attacks: [gsda++, gsda, gsda-min, geoa3, 3d-adv]
    shapes: 20
    targets: 1
    budget: {rounds: 2, steps: 50}
    attack_options: {gsda++: {lr: 0.05}}  # its weights cannot move far enough in 50 steps of 0.01
    confidence: 5
    defenses: [srs, sor, lowpass, dup-net]
    defense_epochs: 2
    defense_shapes: 100
    adaptive: {attacks: [gsda-min], shapes: 10, draws: 2, budget: {rounds: 1, steps: 60}}
    rotations: [30]
    scales: [1.25]
    ablations: {k: [20], keep: [25], terms: [1], beta2: [0], band: [high]}
    threads: 1
    cpu_batch: 64

  cpu:  # all of ModelNet40's shapes, with sparse clouds and narrow victims
    points: 256
    victims: [pointnet, pointnet++, dgcnn]
    width: 0.25
    epochs: 10
    shapes: 50
    targets: 1
    budget: {rounds: 3, steps: 500}
    defense_options: {if-defense: {steps: 15, lr: 0.002}, pointguard: {votes: 1000}}
    defense_epochs: 1
    defense_shapes: 400
    adaptive: {shapes: 10, draws: 2, budget: {rounds: 2, steps: 75}}
    rotations: [30]
    scales: [1.25]
    ablations: {k: [20], keep: [50], terms: [1], beta2: [0], band: [high]}
    threads: 1
    cpu_batch: 64

  gpu:  # full victims and full attacks, on fewer shapes
    epochs: 50
    shapes: 100
    targets: 1
    defense_epochs: 10
    defense_shapes: 400
    adaptive: {shapes: 20, draws: 2, budget: {rounds: 2, steps: 75}}

  paper:  # the original recipes, and 2,250 attacks a cell
    shards: 5
