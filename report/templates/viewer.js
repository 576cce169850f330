const byId = (id) => document.getElementById(id);
const shapes = JSON.parse(byId("shapes").textContent);
const canvases = [byId("clean"), byId("adversarial")];
let yaw = 0.6;
let pitch = 0.4;

function paint(canvas, cloud, most) {
  const pen = canvas.getContext("2d");
  const half = canvas.width / 2;
  const seen = cloud.points.map(([x, y, z], i) => {
    const towards = Math.sin(yaw) * x + Math.cos(yaw) * z;
    return {
      across: Math.cos(yaw) * x - Math.sin(yaw) * z,
      up: Math.cos(pitch) * y - Math.sin(pitch) * towards,
      depth: Math.sin(pitch) * y + Math.cos(pitch) * towards,
      heat: cloud.moved[i] / most,
    };
  });
  pen.clearRect(0, 0, canvas.width, canvas.height);
  for (const { across, up, depth, heat } of seen.sort((a, b) => a.depth - b.depth)) {
    pen.fillStyle = `hsl(${215 + 145 * heat} 75% ${52 - 18 * depth}%)`;
    pen.beginPath();
    const radius = (1 + 0.25 * depth) * 22 * seen.length ** -0.27;
    pen.arc(half * (1 + 0.85 * across), half * (1 - 0.85 * up), Math.abs(radius), 0, 2 * Math.PI);
    pen.fill();
  }
  pen.fillStyle = "#333";
  pen.font = "24px system-ui";
  pen.fillText(cloud.name, 16, 34);
}

function draw() {
  const [clean, ...attacked] = shapes[byId("shape").selectedIndex].clouds;
  const adversarial = attacked[byId("attack").selectedIndex];
  const most = Math.max(...adversarial.moved, 1e-6);
  [clean, adversarial].forEach((cloud, i) => paint(canvases[i], cloud, most));
}

function turn(right, down) {
  yaw -= right / 100;
  pitch = Math.max(-1.57, Math.min(1.57, pitch + down / 100));
  draw();
}

shapes.forEach((shape) => byId("shape").add(new Option(shape.title)));
shapes[0].clouds.slice(1).forEach((cloud) => byId("attack").add(new Option(cloud.name)));
byId("shape").onchange = byId("attack").onchange = draw;
for (const canvas of canvases) {
  canvas.onpointermove = (event) => event.buttons && turn(event.movementX, event.movementY);
  canvas.onkeydown = (event) => {
    const moves = { ArrowLeft: [-10, 0], ArrowRight: [10, 0], ArrowUp: [0, -10], ArrowDown: [0, 10] };
    if (event.key in moves) {
      event.preventDefault();
      turn(...moves[event.key]);
    }
  };
}
draw();
