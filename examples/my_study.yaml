run: mine
victims: [pointnet]
own_victims:
  My net: {code: "examples.my_code:build", channels_first: true}
own_attacks:
  Sign steps: {code: "examples.my_code:sign_steps", options: {steps: 30}}
own_defenses:
  Grid: examples.my_code:snap
