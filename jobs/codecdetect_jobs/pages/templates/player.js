for (const channel of document.querySelectorAll(".channel")) {
  const plot = channel.querySelector(".plot");
  const playhead = channel.querySelector(".playhead");
  const players = [...channel.querySelectorAll("audio")];
  const duration = Number(plot.dataset.duration);

  plot.addEventListener("click", (event) => {
    const box = plot.getBoundingClientRect();
    const second = ((event.clientX - box.left) / box.width) * duration;
    const player = players.find(({ dataset }) => second < Number(dataset.end)) ?? players.at(-1);
    const within = second - Number(player.dataset.start);
    player.currentTime = within > 0 && second < Number(player.dataset.end) ? within : 0;
    player.play();
  });
  for (const player of players) {
    player.addEventListener("play", () => {
      for (const other of document.querySelectorAll("audio")) if (other !== player) other.pause();
    });
    player.addEventListener("timeupdate", () => {
      playhead.hidden = false;
      playhead.style.left = `${(100 * (Number(player.dataset.start) + player.currentTime)) / duration}%`;
    });
  }
}
